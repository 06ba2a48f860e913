"""Default schedules for TVM's own operators on a CPU, where TVM gives them none.

`forms` rewrites products and convolutions so that they divide into register tiles, and `rules` schedules any function.
"""
