"""The C and its bindings, for encoders and heads alike: see docs/native.md."""
