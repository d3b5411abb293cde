"""fsseg in an OpenCV loop.

python examples/opencv_loop.py bundle 0 mug.safetensors --show
"""

import argparse

import cv2

from fsseg import Concept, Segmenter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bundle")
parser.add_argument("source", help="a camera's number, or a video file")
parser.add_argument("concepts", nargs="+")
parser.add_argument("--show", action="store_true", help="show each frame in a window; q quits")
arguments = parser.parse_args()

segmenter = Segmenter(arguments.bundle)
concepts = [Concept.load(path) for path in arguments.concepts]
capture = cv2.VideoCapture(int(arguments.source) if arguments.source.isdigit() else arguments.source)
if not capture.isOpened():
    parser.error(f"OpenCV cannot open {arguments.source}")
capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)  # or a camera queues old frames while the model runs

while (frame := capture.read()[1]) is not None:
    result = segmenter.segment(frame, concepts, color="bgr")
    for name, detection in result.items():
        if detection.found:
            x, y = detection.objects[0].centre
            print(f"{name} at {x:.0f} {y:.0f}")
    if arguments.show:
        cv2.imshow("fsseg", cv2.cvtColor(result.overlay(), cv2.COLOR_RGB2BGR))
        if cv2.waitKey(1) == ord("q"):
            break
capture.release()
