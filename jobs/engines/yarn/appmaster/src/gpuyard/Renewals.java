package gpuyard;

import java.util.Collections;
import java.util.List;
import org.apache.hadoop.yarn.client.api.AMRMClient;

/** Says when to ask anew because YARN keeps a task waiting on one node while another has room. */
final class Renewals {
  private final Plan plan;
  private final AMRMClient<?> yarn;
  private List<String> avoided = Collections.emptyList();
  private double calmAt = Clock.now();
  private double renewedAt;
  int count;

  Renewals(Plan plan, AMRMClient<?> yarn) {
    this.plan = plan;
    this.yarn = yarn;
  }

  /** If it returns true, the requests that follow keep off the busy nodes for a while. */
  boolean begin(List<String> busyNodes) {
    double now = Clock.now();
    if (!avoided.isEmpty() && now - renewedAt > plan.renewAfter) {
      yarn.updateBlacklist(Collections.emptyList(), avoided);
      avoided = Collections.emptyList();
    }
    if (busyNodes.isEmpty() || !avoided.isEmpty()) {
      calmAt = now;
    }
    if (count >= plan.renewals || now - calmAt <= plan.renewAfter) {
      return false;
    }
    count++;
    renewedAt = now;
    avoided = busyNodes;
    yarn.updateBlacklist(avoided, Collections.emptyList());
    return true;
  }
}
