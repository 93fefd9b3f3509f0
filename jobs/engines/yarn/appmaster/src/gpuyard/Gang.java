package gpuyard;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.exceptions.ResourceNotFoundException;
import org.apache.hadoop.yarn.exceptions.YarnRuntimeException;

/**
 * Gathers one container for each task. YARN grants them one by one, so two jobs can each get
 * half and wait for ever; a gang that stays incomplete gives its containers back for a while.
 *
 * <p>No method waits for the network: requests and releases go out with the next poll.
 */
final class Gang {
  private final Plan plan;
  private final AMRMClient<ContainerRequest> yarn;
  private final ContainerRequest[] requests;
  private final Grant[] members;
  private long requestsMade;
  final Map<ContainerId, Grant> grants = new LinkedHashMap<>();
  int round = 1;
  Double retryAt;

  Gang(Plan plan, AMRMClient<ContainerRequest> yarn) {
    this.plan = plan;
    this.yarn = yarn;
    requests = new ContainerRequest[plan.tasks.size()];
    members = new Grant[plan.tasks.size()];
  }

  /** Each task's latest container, in task order. Has no nulls once the gang was complete. */
  List<Grant> members() {
    return Arrays.asList(members);
  }

  List<Grant> held() {
    List<Grant> held = new ArrayList<>();
    for (int task = 0; task < members.length; task++) {
      if (holds(task)) {
        held.add(members[task]);
      }
    }
    return held;
  }

  /** Asks, waits or backs off. Returns whether every task has its container. */
  boolean gather() {
    List<Grant> held = held();
    if (held.size() == members.length) {
      return true;
    }
    if (retryAt != null) {
      if (Clock.now() < retryAt) {
        return false;
      }
      retryAt = null;
      round++;
    }
    if (held.stream().anyMatch(grant -> Clock.now() - grant.grantedAt > plan.patience)) {
      backOff();
    } else {
      askForMissing();
    }
    return false;
  }

  void granted(Container container) {
    if (grants.containsKey(container.getId())) {
      return;
    }
    long id = container.getAllocationRequestId();
    int task = (int) Math.floorMod(id, (long) members.length);
    Grant grant = new Grant(container, task);
    grants.put(container.getId(), grant);
    if (requests[task] != null && requests[task].getAllocationRequestId() == id) {
      withdraw(task);
      members[task] = grant;
    } else {
      release(grant, "Given back: it was no longer needed.");
    }
  }

  /** The NodeManager kills whatever runs in the container at its next heartbeat. */
  void release(Grant grant, String reason) {
    yarn.releaseAssignedContainer(grant.container.getId());
    grant.releasedAt = Clock.now();
    grant.diagnostics = reason;
  }

  void stopAsking() {
    retryAt = null;
    for (int task = 0; task < requests.length; task++) {
      withdraw(task);
    }
  }

  private boolean holds(int task) {
    return members[task] != null && members[task].isHeld();
  }

  private void backOff() {
    stopAsking();
    held().forEach(grant -> release(grant, "Given back: other tasks had no container in time."));
    double longest = Math.min(plan.backoffCap, plan.backoffBase * Math.pow(2, round - 1));
    retryAt = Clock.now() + longest * ThreadLocalRandom.current().nextDouble(0.5, 1);
  }

  private void askForMissing() {
    for (int task = 0; task < requests.length; task++) {
      if (requests[task] == null && !holds(task)) {
        ContainerRequest request =
            ContainerRequest.newBuilder()
                // Never reused, and the remainder names the task even after a withdrawal.
                .allocationRequestId(++requestsMade * requests.length + task)
                .priority(Priority.newInstance(1))
                .capability(resource(plan.tasks.get(task)))
                .nodeLabelsExpression(plan.tasks.get(task).nodeLabel)
                .build();
        yarn.addContainerRequest(request);
        requests[task] = request;
      }
    }
  }

  private void withdraw(int task) {
    if (requests[task] != null) {
      yarn.removeContainerRequest(requests[task]);
      requests[task] = null;
    }
  }

  private static Resource resource(Plan.Task task) {
    Resource resource = Resource.newInstance(0, 0);
    for (Map.Entry<String, String> amount : task.resources.entrySet()) {
      try {
        resource.setResourceValue(amount.getKey(), Long.parseLong(amount.getValue()));
      } catch (ResourceNotFoundException unknown) {
        throw new YarnRuntimeException(
            amount.getKey() + " is not among yarn.resource-types in resource-types.xml.");
      }
    }
    return resource;
  }
}
