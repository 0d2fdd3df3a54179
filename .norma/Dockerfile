# Where agents and the gate run with Docker. The base has git, a C compiler, curl and openssl.
FROM rust:1-bookworm
RUN rustup component add clippy rustfmt
# Tests skip themselves without these.
RUN apt-get update && apt-get install -y --no-install-recommends git-lfs jq man-db \
 && rm -rf /var/lib/apt/lists/*
# Empty means ~/.cargo, which the sandbox's user can write.
ENV CARGO_HOME=""

# Claude Code
RUN export HOME="$(mktemp -d)" && cd "$HOME" \
 && curl -fsSL -o install.sh https://claude.ai/install.sh && bash install.sh \
 && install -m 755 .local/bin/claude /usr/local/bin/claude \
 && cd / && rm -rf "$HOME"
