"""What each workflow rule runs: read, call the layers below, write."""
