package gpuyard;

import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ExecutionType;

/** One container that YARN gave us, and what became of it. Null means "not yet". */
final class Grant {
  final Container container;
  final int task;
  final double grantedAt = Clock.now();
  /** Since when it has had room on its node. An opportunistic one is first queued there. */
  Double placedAt;
  Double launchedAt;
  Double lastSeenAt;
  Double releasedAt;
  String address;
  boolean lost;
  boolean unused;
  Integer exitStatus;
  String diagnostics = "";

  Grant(Container container, int task) {
    this.container = container;
    this.task = task;
    if (container.getExecutionType() != ExecutionType.OPPORTUNISTIC) {
      placedAt = grantedAt;
    }
  }

  boolean isQueued() {
    return isHeld() && placedAt == null;
  }

  void place() {
    if (placedAt == null) {
      placedAt = Clock.now();
    }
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
        .put("queued", isQueued())
        .put("unused", unused)
        .put("lost", lost)
        .put("exit_status", exitStatus)
        .put("diagnostics", diagnostics);
  }
}
