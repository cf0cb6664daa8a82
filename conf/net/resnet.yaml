# Residual blocks. net.kwargs takes width, blocks and, for images, channels.
kind: custom
_target_: agents.nets.resnet.ResNetEncoder
