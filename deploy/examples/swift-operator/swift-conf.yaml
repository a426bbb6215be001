# Swift finds objects by these two values. Choose your own (`openssl rand -hex 16`), and never change or lose them.
apiVersion: v1
kind: Secret
metadata:
  name: swift-conf
stringData:
  swift.conf: |
    [swift-hash]
    swift_hash_path_prefix = example-prefix
    swift_hash_path_suffix = example-suffix
