# One image for the controller, the workers and `kernelsmith serve`. See docs/clusters.md.
#   docker build -t kernelsmith .
# The Scorer builds CUDA C++ with nvcc, which is why this is the devel image.
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04

# NCCL loads libibverbs and the adapter's provider if they are there, and else falls back to TCP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-dev python3-venv \
        libibverbs1 ibverbs-providers ibverbs-utils \
    && rm -rf /var/lib/apt/lists/*

RUN python3 -m venv /opt/kernelsmith
ENV PATH=/opt/kernelsmith/bin:$PATH
COPY pyproject.toml README.md LICENSE /source/
COPY configs /source/configs
COPY rl /source/rl
RUN pip install --no-cache-dir "/source[vllm,kubernetes]" && rm -r /source

# Ubuntu's own ordinary user, by number so that Kubernetes can tell that it is not root.
USER 1000:1000
WORKDIR /home/ubuntu
ENTRYPOINT ["kernelsmith"]
CMD ["--help"]
