"""The network's parts. Importing `config` adds them to Detectron2's registries."""
