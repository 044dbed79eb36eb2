"""Files of several plain arrays under names: .npz and safetensors."""
