"""The hot primitives, a folder each: portable.py states an op, cpu.py and cuda.py are its fast twins."""
