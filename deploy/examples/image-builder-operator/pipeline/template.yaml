# Builds a vSphere template with kubernetes-sigs/image-builder. It needs a Secret with your Packer variables:
#   kubectl create secret generic image-builder-vsphere --from-file=vsphere.json
apiVersion: kubernetesupgraded.dimitrikoshkin.com/v1alpha1
kind: MachineImageTemplate
metadata:
  name: ubuntu
spec:
  template:
    metadata:
      labels:
        os: ubuntu-2404 # Plans select images by this.
    spec:
      jobTemplate:
        activeDeadlineSeconds: 7200
        backoffLimit: 1
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        spec:
          automountServiceAccountToken: false
          # One container builds and reports, so a failed build ends the pod.
          containers:
            - name: build
              image: registry.k8s.io/scl-image-builder/cluster-node-image-builder-amd64:v0.1.55
              env:
                # Each attempt has a pod, and so a name, of its own.
                - name: POD_NAME
                  valueFrom: {fieldRef: {fieldPath: metadata.name}}
              command:
                - bash
                - -euc
                - |
                  # The package's revision cannot be derived from the version, so it comes from the source.
                  # build_version names the VM. Packer fails on a name that an earlier build has taken.
                  jq -n --arg semver "$KUBERNETES_VERSION" --arg deb "$KUBERNETES_PACKAGE_VERSION" --arg name "$POD_NAME" '{
                    build_version: $name,
                    kubernetes_semver: $semver,
                    kubernetes_series: ($semver | split(".")[:2] | join(".")),
                    kubernetes_rpm_version: ($semver | ltrimstr("v")),
                    kubernetes_deb_version: $deb
                  }' >version.json
                  PACKER_VAR_FILES="/vsphere/vsphere.json $PWD/version.json" make build-node-ova-vsphere-ubuntu-2404
                  # The operator takes the last run's artifact. Trimming keeps the manifest under 4096 bytes.
                  jq -c '{last_run_uuid, builds: [.builds[] | {builder_type, artifact_id, packer_run_uuid}]}' \
                    output/*/packer-manifest.json >/dev/termination-log
              volumeMounts:
                - {name: vsphere, mountPath: /vsphere, readOnly: true}
          volumes:
            - name: vsphere
              secret:
                secretName: image-builder-vsphere
