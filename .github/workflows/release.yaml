# On a tag such as v0.3.0, this publishes the image, the chart and the plugin. CONTRIBUTING.md lists the variable and
# the secrets that it needs.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"
  IMAGE: ${{ vars.REGISTRY }}/gres-operator

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      number: ${{ steps.check.outputs.number }}
    steps:
      - uses: actions/checkout@v5
      - name: Check that the tag is the version of the crate and of the chart
        id: check
        env:
          REGISTRY: ${{ vars.REGISTRY }}
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY, as in example.com/gres}"
          number=${GITHUB_REF_NAME#v}
          grep --fixed-strings --line-regexp "version = \"$number\"" Cargo.toml
          grep --fixed-strings --line-regexp "version: $number" charts/gres-operator/Chart.yaml
          grep --fixed-strings --line-regexp "appVersion: $number" charts/gres-operator/Chart.yaml
          echo "number=$number" >>"$GITHUB_OUTPUT"

  plugin:
    needs: version
    strategy:
      matrix:
        include:
          # A static program for Linux runs on any distribution.
          - {platform: linux-amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
          - {platform: darwin-amd64, runner: macos-15, target: x86_64-apple-darwin}
          - {platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin}
          - {platform: windows-amd64, runner: windows-2025, target: x86_64-pc-windows-msvc}
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    env:
      TARGET: ${{ matrix.target }}
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v5
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET" --no-self-update
      - name: Build and pack
        run: |
          cargo install --locked --path . --no-default-features --features plugin --target "$TARGET" --root staged
          cp LICENSE staged/bin
          tar -czf "kubectl-gres-$PLATFORM.tar.gz" -C staged/bin .
      - uses: actions/upload-artifact@v4
        with:
          name: plugin-${{ matrix.platform }}
          path: kubectl-gres-*.tar.gz

  # Each architecture is built on a machine of its own kind, since Rust compiles slowly under emulation.
  image:
    needs: version
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      TAG: ${{ needs.version.outputs.number }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
      - run: docker build --tag "$IMAGE:$TAG" .
      - run: docker run --rm "$IMAGE:$TAG" --version
      - name: Push
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker push "$IMAGE:$TAG"

  publish:
    needs: [version, plugin, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      VERSION: ${{ needs.version.outputs.number }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          pattern: plugin-*
          merge-multiple: true
          path: dist
      - name: Package the chart, with the image as its default
        run: |
          sed --in-place "0,/repository: \"\"/s||repository: \"$IMAGE\"|" charts/gres-operator/values.yaml
          helm package charts/gres-operator --destination dist
      - name: Write the krew manifest
        run: .github/krew-manifest "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_REF_NAME" dist >dist/gres.yaml
      - name: Push the image for both architectures, and the chart
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          helm push "dist/gres-operator-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Create the release, with its section of the changelog
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          awk -v version="$VERSION" '/^## / { is_wanted = ($2 == version); next } is_wanted' CHANGELOG.md >notes.md
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file notes.md
