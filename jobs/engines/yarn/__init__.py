"""Runs tasks on Hadoop YARN: files go over WebHDFS, the application over REST."""
