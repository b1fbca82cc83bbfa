"""The ways to run layers of an encoder, behind one interface."""
