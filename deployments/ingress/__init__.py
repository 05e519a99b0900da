"""The HTTP ingress. A request passes middleware/, then its protocol in api/, then dispatch/."""
