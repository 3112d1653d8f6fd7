"""The gRPC services: control, outside simulators and actors, and serving."""

import os

# Ray forks only to start programs, and gRPC's fork handlers would write a log line each time.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
