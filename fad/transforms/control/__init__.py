"""Primitives that hold programs, each in one file with its front end and its rules.

They live above the interpreters because their rules transform the programs that they hold.
"""
