# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build --wait
# Needs an NVIDIA driver and the NVIDIA Container Toolkit.
services:
  calibrant:
    build:
      args:
        TORCH_INDEX: ""
    # Its own name, so that an image already built for the CPU is never started in its place.
    image: calibrant-cuda
    pull_policy: build
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
