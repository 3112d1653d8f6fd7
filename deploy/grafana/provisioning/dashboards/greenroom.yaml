apiVersion: 1
providers:
  - name: Greenroom
    folder: Greenroom
    type: file
    options:
      path: $GREENROOM_DASHBOARDS
