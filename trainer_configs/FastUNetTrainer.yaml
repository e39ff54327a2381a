description: The network that the plans name, on the faster training path
network:
  type: plans
