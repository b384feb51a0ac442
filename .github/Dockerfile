# The code is kept free of warnings, and formatted, for Debian 12's GCC 12 and Clang 14. The make
# targets install all else that they need.
FROM debian:12

RUN apt-get update && \
    apt-get install -y --no-install-recommends ca-certificates cmake g++ git make python3-pip

# The checkout belongs to the runner's user.
RUN git config --system --add safe.directory '*'

# NVIDIA's own packages of nvcc and cuBLAS, laid out as its installer would.
RUN python3 -m pip install --no-cache-dir --target /opt/cuda-packages \
      'cuda-toolkit[cccl,crt,cublas,cudart,nvcc,nvvm]==13.0.2' && \
    ln -s /opt/cuda-packages/nvidia/cu13 /usr/local/cuda && \
    ln -s lib /usr/local/cuda/lib64 && \
    ln -s libcublas.so.13 /usr/local/cuda/lib/libcublas.so

ENV PATH=/usr/local/cuda/bin:$PATH LANG=C.UTF-8 CI=true
