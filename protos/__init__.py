"""The `greenroom.v1` protocol: its files, stubs and array codec."""
