//! The suites are in `tests/`, and the programs that they run in `examples/`.
