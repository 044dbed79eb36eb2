"""Loops over dense rows, compiled by LLVM for the processor at hand."""
