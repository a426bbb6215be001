name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  advisories:
    uses: ./.github/workflows/advisories.yml

  publish:
    needs: [ci, advisories]
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Check the tag against the version
        run: |
          version=$(yq -oy .workspace.package.version Cargo.toml)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has the version $version."
            exit 1
          fi
          echo "VERSION=$version" >>"$GITHUB_ENV"
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"

      - name: Install Rust, the cross compiler, mmdebstrap and skopeo
        run: |
          version=$(yq -oy .workspace.package.rust-version Cargo.toml)
          rustup toolchain install "$version" --profile minimal --target aarch64-unknown-linux-gnu
          rustup default "$version"
          sudo apt-get update -qq
          sudo apt-get install -qq --no-install-recommends gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user skopeo \
            mmdebstrap debian-archive-keyring arch-test qemu-user-static

      # Everything is built and tried before anything is published.
      - name: Build the images
        run: |
          cargo xtask image --arch amd64,arm64
          for crate in crates/*-operator; do
            "target/x86_64-unknown-linux-gnu/dist/${crate##*/}" --version
            qemu-aarch64 "target/aarch64-unknown-linux-gnu/dist/${crate##*/}" --version
          done

      # mmdebstrap runs as root. The cache starts empty, and carries these files to the step that pushes them.
      - name: Build the image of Swift
        run: |
          export HARNESS_CACHE_DIR=$RUNNER_TEMP/cache
          echo "HARNESS_CACHE_DIR=$HARNESS_CACHE_DIR" >>"$GITHUB_ENV"
          sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" cargo xtask image swift --arch amd64,arm64 --reuse
          sudo chown -R "$USER" target ~/.cargo "$HARNESS_CACHE_DIR"

      # The charts are changed in a copy, so that the images' revision is not marked as dirty.
      - name: Package the charts
        run: |
          cp -R deploy "$RUNNER_TEMP/deploy"
          for chart in "$RUNNER_TEMP"/deploy/charts/*-operator; do
            IMAGE=$REGISTRY/${chart##*/} yq -i '.image.repository = strenv(IMAGE)' "$chart/values.yaml"
            helm package "$chart" --version "$VERSION" --app-version "$VERSION" --destination target/charts
          done

      - name: Write the release for clusterctl
        run: cargo xtask clusterctl --image "$REGISTRY/cloudstack-operator" --version "$VERSION"

      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"

      - name: Push the images and the charts
        shell: bash
        run: |
          flags=(--arch "amd64,arm64" --push "$REGISTRY" --source "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY")
          { cargo xtask image swift --reuse "${flags[@]}" && cargo xtask image "${flags[@]}"; } |
            sed -n 's/^Pushed \(.*\)/- \1/p' | tee target/release-notes.md
          for chart in target/charts/*.tgz; do
            helm push "$chart" "oci://$REGISTRY/charts"
          done

      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          flags=(--verify-tag --generate-notes --notes-file target/release-notes.md)
          [[ $VERSION != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" target/charts/*.tgz target/clusterctl/*/*/*.yaml
