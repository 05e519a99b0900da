"""The ingress's end of the direct path, on which Serve's proxy hands over requests in batches.

The other end is `deployments.proxy`.
"""
