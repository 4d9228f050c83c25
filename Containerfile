# After `./dev package`: podman build -t torchkiln -f Containerfile dist
FROM debian:12-slim
ADD torchkiln-*-linux-x86_64.tar.gz /opt/
RUN ln -s /opt/torchkiln-*/bin/kiln /usr/local/bin/kiln
USER 65534
WORKDIR /data
ENTRYPOINT ["kiln"]
