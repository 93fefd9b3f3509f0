package gpuyard;

import org.apache.hadoop.yarn.api.records.Container;

/** One container that YARN gave us, and what became of it. Null means "not yet". */
final class Grant {
  final Container container;
  final int task;
  final double grantedAt = Clock.now();
  Double launchedAt;
  Double lastSeenAt;
  Double releasedAt;
  String address;
  boolean lost;
  Integer exitStatus;
  String diagnostics = "";

  Grant(Container container, int task) {
    this.container = container;
    this.task = task;
  }

  boolean isHeld() {
    return releasedAt == null;
  }

  boolean hasRegistered() {
    return address != null;
  }

  Json toJson() {
    return new Json()
        .put("id", container.getId().toString())
        .put("task", task)
        .put("node", container.getNodeId().getHost())
        .put("node_http", container.getNodeHttpAddress())
        .put("granted_at", grantedAt)
        .put("launched_at", launchedAt)
        .put("released_at", releasedAt)
        .put("last_seen_at", lastSeenAt)
        .put("lost", lost)
        .put("exit_status", exitStatus)
        .put("diagnostics", diagnostics);
  }
}
