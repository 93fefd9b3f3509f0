package gpuyard;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ExecutionType;
import org.apache.hadoop.yarn.api.records.ExecutionTypeRequest;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.exceptions.ResourceNotFoundException;
import org.apache.hadoop.yarn.exceptions.YarnRuntimeException;

/**
 * Gathers one container for each task. YARN grants them one by one, so two jobs can each get
 * half and wait for ever; a gang that stays incomplete gives its containers back for a while.
 * Small jobs take those at once, so the gang that is first in line holds on longer each round.
 *
 * <p>No method waits for the network: requests and releases go out with the next poll.
 */
final class Gang {
  private static final int PATIENCE_GROWTH = 8;

  private final Plan plan;
  private final AMRMClient<ContainerRequest> yarn;
  private final ContainerRequest[] requests;
  private final Grant[] members;
  private long requestsMade;
  private double patienceWhenFirst;
  final Renewals renewals;
  final Map<String, Grant> grants = new LinkedHashMap<>();
  Advice advice = Advice.NONE;
  int round = 1;
  Double retryAt;

  Gang(Plan plan, AMRMClient<ContainerRequest> yarn) {
    this.plan = plan;
    this.yarn = yarn;
    requests = new ContainerRequest[plan.tasks.size()];
    members = new Grant[plan.tasks.size()];
    patienceWhenFirst = plan.patience;
    renewals = new Renewals(plan, yarn);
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

  /** Asks, waits or backs off. Returns whether every task has its container, and room. */
  boolean gather() {
    List<Grant> held = held();
    if (held.size() == members.length && held.stream().noneMatch(Grant::isQueued)) {
      return true;
    }
    if (retryAt != null) {
      if (Clock.now() < retryAt) {
        return false;
      }
      retryAt = null;
      round++;
    }
    double placedBy = Clock.now() - (advice.firstInLine ? patienceWhenFirst : plan.patience);
    if (held.stream().anyMatch(grant -> !grant.isQueued() && grant.placedAt < placedBy)) {
      patienceWhenFirst *= advice.firstInLine ? PATIENCE_GROWTH : 1;
      backOff("other tasks had no container in time");
      return false;
    }
    if (renewals.begin(advice.avoid)) {
      stopAsking();
      held.stream().filter(Grant::isQueued).forEach(g -> giveBack(g, "another node has room"));
    }
    askForMissing();
    return false;
  }

  void backOff(String why) {
    stopAsking();
    held().forEach(grant -> giveBack(grant, why));
    double longest = Math.min(plan.backoffCap, plan.backoffBase * Math.pow(2, round - 1));
    retryAt = Clock.now() + longest * ThreadLocalRandom.current().nextDouble(0.5, 1);
  }

  void granted(Container container) {
    if (grants.containsKey(container.getId().toString())) {
      return;
    }
    long id = container.getAllocationRequestId();
    int task = (int) Math.floorMod(id, (long) members.length);
    Grant grant = new Grant(container, task);
    grants.put(container.getId().toString(), grant);
    if (requests[task] != null && requests[task].getAllocationRequestId() == id) {
      withdraw(task);
      members[task] = grant;
    } else {
      giveBack(grant, "it was no longer needed");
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

  private void giveBack(Grant grant, String why) {
    grant.unused = true;
    release(grant, "Given back: " + why + ".");
  }

  private void askForMissing() {
    ExecutionType type =
        plan.opportunistic ? ExecutionType.OPPORTUNISTIC : ExecutionType.GUARANTEED;
    for (int task = 0; task < requests.length; task++) {
      if (requests[task] == null && !holds(task)) {
        ContainerRequest request =
            ContainerRequest.newBuilder()
                // Never reused, and the remainder names the task even after a withdrawal.
                .allocationRequestId(++requestsMade * requests.length + task)
                .priority(Priority.newInstance(1))
                .capability(resource(plan.tasks.get(task)))
                .nodeLabelsExpression(plan.tasks.get(task).nodeLabel)
                .executionTypeRequest(ExecutionTypeRequest.newInstance(type, plan.opportunistic))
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
