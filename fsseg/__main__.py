"""`python -m fsseg`, which is how torchrun starts training."""

from fsseg.cli import main

main(prog_name="fsseg")
