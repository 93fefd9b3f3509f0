package gpuyard;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException;
import org.apache.hadoop.yarn.exceptions.YarnException;

/**
 * Runs the attempt that plan.properties describes.
 *
 * <p>The ResourceManager, HDFS, the NodeManagers and the runners are each served by their own
 * threads, so that one being slow never makes another look dead.
 */
public final class ApplicationMaster {
  private static final long YARN_POLL_MILLIS = 250;
  private static final long NODE_POLL_MILLIS = 2000;

  private ApplicationMaster() {}

  public static void main(String[] arguments) {
    try {
      run();
      System.exit(0);
    } catch (Throwable error) {
      // YARN then ends the containers, and puts the end of stderr in its diagnostics.
      error.printStackTrace();
      System.exit(1);
    }
  }

  private static void run() throws IOException, InterruptedException, YarnException {
    YarnConfiguration configuration = new YarnConfiguration();
    Plan plan = new Plan(Paths.get("plan.properties"));
    String host = System.getenv("NM_HOST");
    RunnerServer server = new RunnerServer(host, Files.readAllBytes(Paths.get("secret")));
    Launcher launcher = new Launcher(configuration, plan, host + ":" + server.port());
    AMRMClient<ContainerRequest> yarn = AMRMClient.createAMRMClient();
    yarn.init(configuration);
    yarn.start();
    yarn.registerApplicationMaster(host, server.port(), "");

    Attempt attempt = new Attempt(plan, new Gang(plan, yarn), launcher);
    AttemptFolder folder = new AttemptFolder(configuration, plan, attempt);
    if (!folder.claim()) {
      yarn.unregisterApplicationMaster(
          FinalApplicationStatus.FAILED, "This attempt has run before, so nothing was run.", "");
      return;
    }
    folder.watch();
    Threads.start("runners", () -> server.serve(attempt));
    Threads.start("node queues", () -> watchQueues(launcher, attempt));
    while (attempt.advance()) {
      poll(yarn, attempt);
      Thread.sleep(YARN_POLL_MILLIS);
    }
    folder.publishLast();
    Stop stop = attempt.stop();
    yarn.unregisterApplicationMaster(stop.cause.finalStatus, stop.message, "");
  }

  private static void watchQueues(Launcher launcher, Attempt attempt) throws InterruptedException {
    while (true) {
      Thread.sleep(NODE_POLL_MILLIS);
      for (Grant grant : attempt.queued()) {
        if (launcher.hasLeftQueue(grant.container)) {
          attempt.leftQueue(grant);
        }
      }
    }
  }

  private static void poll(AMRMClient<ContainerRequest> yarn, Attempt attempt)
      throws IOException, YarnException {
    try {
      AllocateResponse news = yarn.allocate(0);
      news.getAllocatedContainers().forEach(attempt::granted);
      news.getCompletedContainersStatuses().forEach(attempt::completed);
    } catch (InvalidResourceRequestException refusal) {
      // The ResourceManager's stack trace follows the reason.
      attempt.refuse(refusal.getMessage().split("\n", 2)[0]);
    }
  }
}
