"""What `operators` and `denoisers` both stand on: array conversion, the thread pool and explicit SIMD vectors."""
