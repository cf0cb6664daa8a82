# Your own encoder: add net._target_=my_module.MyEncoder.
kind: custom
