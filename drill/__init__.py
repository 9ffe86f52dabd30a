"""The failure drill: a real cluster and S3 server on this machine, broken on purpose."""
