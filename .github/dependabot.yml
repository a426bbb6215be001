version: 2
updates:
  - package-ecosystem: cargo
    directory: /
    schedule:
      interval: weekly
    groups:
      # The crates of each of these two groups share types, and so only build when they move together.
      kubernetes:
        patterns: ["kube*", k8s-openapi, schemars]
      opentelemetry:
        patterns: ["opentelemetry*", tracing-opentelemetry]
      compatible:
        update-types: [minor, patch]
  - package-ecosystem: github-actions
    directory: /
    schedule:
      interval: weekly
    groups:
      actions:
        patterns: ["*"]
