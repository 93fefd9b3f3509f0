name: npu-hello
command: echo "My NPU is $ACME_VISIBLE_NPUS" && ls "$ACME_VISIBLE_NPUS"
resources:
  devices: {acme.com/npu: 1}
