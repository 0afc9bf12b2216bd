package io.paddle.serving.pipelineclient;

import io.grpc.ClientCall;
import io.grpc.Metadata;
import io.grpc.Status;
import io.paddle.serving.pipelineproto.Response;
import java.util.HashMap;
import java.util.concurrent.CountDownLatch;

/** A call that is under way. */
public class PipelineFuture {
  private final CountDownLatch closed = new CountDownLatch(1);
  private Response response;
  private Status status;

  PipelineFuture() {}

  ClientCall.Listener<Response> listener() {
    return new ClientCall.Listener<Response>() {
      @Override
      public void onMessage(Response message) {
        response = message;
      }

      @Override
      public void onClose(Status outcome, Metadata trailers) {
        status = outcome;
        closed.countDown();
      }
    };
  }

  /** Waits for the reply's keys and values. Null if the call failed, or the thread was interrupted. */
  public HashMap<String, String> get() {
    try {
      closed.await();
    } catch (InterruptedException error) {
      Thread.currentThread().interrupt();
      return failed("interrupted");
    }
    if (!status.isOk() || response == null) {
      return failed(status.getCode() + ": " + status.getDescription());
    }
    if (response.getErrNo() != 0) {
      return failed("err_no " + response.getErrNo() + ": " + response.getErrMsg());
    }
    if (response.getValueCount() < response.getKeyCount()) {
      return failed("the reply has more keys than values");
    }
    HashMap<String, String> values = new HashMap<>();
    for (int index = 0; index < response.getKeyCount(); index++) {
      values.put(response.getKey(index), response.getValue(index));
    }
    return values;
  }

  private static HashMap<String, String> failed(String reason) {
    PipelineClient.LOG.warning("the call failed: " + reason);
    return null;
  }
}
