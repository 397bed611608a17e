"""The backend `llvm`, chosen by name: a formula's passes are compiled before their first call."""

from .formula import FormulaKernel
from .levels import LLVM
from .llvm import binding

binding()  # without llvmlite, the backend cannot be loaded
kernel = FormulaKernel(LLVM)
