from tests.integration.conftest import binaries

__all__ = ["binaries"]
