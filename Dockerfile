# docker build -t hotserve .
# docker build -t hotserve:gpu --build-arg ENGINES=gpu .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG ENGINES=cpu
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/hotserve/bin:$PATH
WORKDIR /source
COPY constraints.txt .
RUN python -m venv /opt/hotserve && mkdir /opt/hotserve/cuda11

# PyPI's torch brings gigabytes of CUDA, which a CPU has no use for.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN if [ "$ENGINES" = cpu ] && [ -n "$TORCH_INDEX" ]; then \
        pip install --no-cache-dir -c constraints.txt --no-deps --index-url "$TORCH_INDEX" torch torchvision; \
    fi

# torch and ONNX Runtime bring their own CUDA. Paddle needs 11.8 and cuDNN 8, by names without a version.
RUN if [ "$ENGINES" = gpu ]; then \
        pip install --no-cache-dir --no-deps --target /tmp/cuda11 \
            nvidia-cublas-cu11==11.11.3.6 nvidia-cuda-nvrtc-cu11==11.8.89 nvidia-cuda-runtime-cu11==11.8.89 \
            nvidia-cudnn-cu11==8.9.6.50 nvidia-cufft-cu11==10.9.0.58 nvidia-curand-cu11==10.3.0.86 \
            nvidia-cusolver-cu11==11.4.1.48 nvidia-cusparse-cu11==11.7.5.86 \
        && mv /tmp/cuda11/nvidia/*/lib/*.so.* /opt/hotserve/cuda11/ \
        && for each in /opt/hotserve/cuda11/*.so.*; do ln -sf "$each" "${each%%.so.*}.so"; done; \
    fi

ARG EXTRAS=torchserve-vision,cloud,ocr,otel
COPY pyproject.toml README.md ./
COPY monitor monitor
COPY serving serving
RUN pip install --no-cache-dir -c constraints.txt ".[${ENGINES},${EXTRAS}]"

FROM ${BASE}
COPY --from=build /opt/hotserve /opt/hotserve
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && echo /opt/hotserve/cuda11 > /etc/ld.so.conf.d/cuda11.conf && ldconfig \
    && useradd --uid 10001 --home-dir /var/lib/hotserve --no-create-home hotserve \
    && install -d -o hotserve -g 0 -m 770 /var/lib/hotserve /models
ENV PATH=/opt/hotserve/bin:$PATH HOME=/var/lib/hotserve NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
WORKDIR /var/lib/hotserve
# All that is written to, so the root can be read-only.
VOLUME ["/var/lib/hotserve", "/tmp"]
EXPOSE 9393
ENTRYPOINT ["hotserve"]
CMD ["serve", "--model", "/models"]
