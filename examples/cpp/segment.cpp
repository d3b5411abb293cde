// Finds one concept in one picture, with ONNX Runtime and no Python.
//
//   c++ -std=c++17 -O2 segment.cpp -I$PREFIX/include -I$PREFIX/include/onnxruntime/core/session -L$PREFIX/lib -lonnxruntime -o segment
//   ./segment bundle mug.safetensors frame.ppm mask.pgm
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

using nlohmann::json;

void require(bool condition, const std::string& message) {
  if (!condition) throw std::runtime_error(message);
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  require(file.good(), "cannot read " + path);
  return {std::istreambuf_iterator<char>(file), {}};
}

// A binary PPM as the graph's [height, width, 3] `frame`. The graph does the resizing.
Ort::Value read_frame(const std::string& path, OrtAllocator* allocator) {
  std::ifstream file(path, std::ios::binary);
  std::string magic;
  int64_t shape[] = {0, 0, 3}, levels = 0;
  file >> magic >> shape[1] >> shape[0] >> levels;
  require(magic == "P6" && levels == 255 && shape[0] > 0 && shape[1] > 0, path + " is not an 8-bit binary PPM");
  auto frame = Ort::Value::CreateTensor<uint8_t>(allocator, shape, 3);
  file.ignore(1).read(frame.GetTensorMutableData<char>(), shape[0] * shape[1] * 3);
  require(file.good(), path + " is cut short");
  return frame;
}

// Bilinear, between the centres of the cells.
float logit_at(const float* logits, int64_t cells, double y, double x) {
  y = std::clamp(y * cells - 0.5, 0.0, cells - 1.0);
  x = std::clamp(x * cells - 0.5, 0.0, cells - 1.0);
  const int64_t top = y, left = x, bottom = std::min(top + 1, cells - 1), right = std::min(left + 1, cells - 1);
  const auto row = [&](int64_t r) { return logits[r * cells + left] * (1 - (x - left)) + logits[r * cells + right] * (x - left); };
  return row(top) * (1 - (y - top)) + row(bottom) * (y - top);
}

int main(int argc, char** argv) try {
  require(argc == 5, "usage: segment BUNDLE CONCEPT FRAME.ppm MASK.pgm");
  const std::string bundle = argv[1], stored = read_file(argv[2]);
  const json signature = json::parse(read_file(bundle + "/manifest.json")).at("signature");

  // safetensors: the header's length, a JSON header, then the tensors' bytes.
  uint64_t header_size = 0;
  stored.copy(reinterpret_cast<char*>(&header_size), 8);
  const json header = json::parse(stored.substr(8, header_size));
  require(header.at("__metadata__").at("fingerprint") == signature.at("fingerprint"), "the concept is another checkpoint's");

  Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  Ort::AllocatorWithDefaultOptions allocator;
  std::vector<const char*> names{"frame"};
  std::vector<Ort::Value> inputs;
  inputs.push_back(read_frame(argv[3], allocator));
  for (const auto& item : signature.at("concept_shapes").items()) {
    const json& entry = header.at(item.key());
    const std::vector<int64_t> shape = entry.at("shape");
    auto tensor = Ort::Value::CreateTensor<float>(allocator, shape.data(), shape.size());
    const size_t bytes = 4 * tensor.GetTensorTypeAndShapeInfo().GetElementCount();
    const size_t start = 8 + header_size + entry.at("data_offsets").at(0).get<size_t>();
    require(stored.copy(tensor.GetTensorMutableData<char>(), bytes, start) == bytes, "the concept is cut short");
    names.push_back(item.key().c_str());
    inputs.push_back(std::move(tensor));
  }

  Ort::Session session(environment, (bundle + "/query.onnx").c_str(), Ort::SessionOptions());
  const char* wanted[] = {"logits", "score"};
  const auto outputs = session.Run(Ort::RunOptions(), names.data(), inputs.data(), inputs.size(), wanted, 2);
  const float *logits = outputs[0].GetTensorData<float>(), score = *outputs[1].GetTensorData<float>();

  const auto size = inputs[0].GetTensorTypeAndShapeInfo().GetShape();
  const int64_t cells = signature.at("mask_size");
  std::ofstream mask(argv[4], std::ios::binary);
  mask << "P5 " << size[1] << ' ' << size[0] << " 255\n";
  for (int64_t y = 0; y < size[0]; ++y)
    for (int64_t x = 0; x < size[1]; ++x)
      mask.put(score >= 0.5f && logit_at(logits, cells, (y + 0.5) / size[0], (x + 0.5) / size[1]) > 0 ? '\xff' : '\0');
  require(mask.flush().good(), std::string("cannot write ") + argv[4]);
  std::cout << score << '\n';
} catch (const std::exception& error) {
  std::cerr << "Error: " << error.what() << '\n';
  return 1;
}
