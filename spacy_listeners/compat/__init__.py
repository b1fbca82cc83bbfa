"""What depends on another library's private API, or on the operating system.

`tests/test_compat.py` fails when one of those APIs changes.
"""
