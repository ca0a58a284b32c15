"""The checks that raise doubts, as data and plain Python.

An exported module holds a copy of this source, so that it withholds exactly what its run does. These files therefore
import only the standard library, each other, and the few helpers that the export copies with them.
"""
