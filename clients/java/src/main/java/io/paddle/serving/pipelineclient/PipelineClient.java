package io.paddle.serving.pipelineclient;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.protobuf.lite.ProtoLiteUtils;
import io.paddle.serving.pipelineproto.Request;
import io.paddle.serving.pipelineproto.Response;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.logging.Logger;

/**
 * Calls a pipeline over gRPC, as the client of Paddle Serving's SDK does. A failed call gives null, and the reason is
 * logged. The protocol has no place for {@code fetch}. Threads may share one client.
 */
public class PipelineClient {
  static final Logger LOG = Logger.getLogger(PipelineClient.class.getName());

  private static final int TIMEOUT_SECONDS = 200;
  private static final MethodDescriptor<Request, Response> INFERENCE = MethodDescriptor
      .newBuilder(
          ProtoLiteUtils.marshaller(Request.getDefaultInstance()),
          ProtoLiteUtils.marshaller(Response.getDefaultInstance()))
      .setType(MethodDescriptor.MethodType.UNARY)
      .setFullMethodName(Request.getDescriptor().getFile().getServices().get(0).getFullName() + "/inference")
      .build();
  // Callers never close a client, so connections belong to the JVM.
  private static final Map<String, ManagedChannel> SHARED = new ConcurrentHashMap<>();

  private volatile ManagedChannel channel;

  /** False if the target, such as "127.0.0.1:18090", is malformed. The first call opens the connection. */
  public boolean connect(String target) {
    try {
      channel = SHARED.computeIfAbsent(target, PipelineClient::open);
      return true;
    } catch (IllegalArgumentException error) {
      LOG.warning("cannot connect to " + target + ": " + error.getMessage());
      return false;
    }
  }

  private static ManagedChannel open(String target) {
    return NettyChannelBuilder.forTarget(target.contains("://") ? target : "dns:///" + target)
        .usePlaintext()
        .defaultLoadBalancingPolicy("round_robin")
        .maxInboundMessageSize(Integer.MAX_VALUE)
        .directExecutor()
        .build();
  }

  public PipelineFuture asyn_predict(HashMap<String, String> feed, Iterable<String> fetch, boolean profile, int logid) {
    if (channel == null) {
      throw new IllegalStateException("call connect first");
    }
    Request.Builder request = Request.newBuilder().setLogid(logid);
    feed.forEach((key, value) -> request.addKey(key).addValue(value));
    if (profile) {
      request.addKey("pipeline.profile").addValue("1");
    }
    ClientCall<Request, Response> call =
        channel.newCall(INFERENCE, CallOptions.DEFAULT.withDeadlineAfter(TIMEOUT_SECONDS, SECONDS));
    PipelineFuture future = new PipelineFuture();
    call.start(future.listener(), new Metadata());
    call.request(1);
    call.sendMessage(request.build());
    call.halfClose();
    return future;
  }

  public PipelineFuture asyn_predict(HashMap<String, String> feed, Iterable<String> fetch, boolean profile) {
    return asyn_predict(feed, fetch, profile, 0);
  }

  public PipelineFuture asyn_predict(HashMap<String, String> feed, Iterable<String> fetch, int logid) {
    return asyn_predict(feed, fetch, false, logid);
  }

  public PipelineFuture asyn_predict(HashMap<String, String> feed, Iterable<String> fetch) {
    return asyn_predict(feed, fetch, false, 0);
  }

  public HashMap<String, String> predict(
      HashMap<String, String> feed, Iterable<String> fetch, boolean profile, int logid) {
    return asyn_predict(feed, fetch, profile, logid).get();
  }

  public HashMap<String, String> predict(HashMap<String, String> feed, Iterable<String> fetch, boolean profile) {
    return predict(feed, fetch, profile, 0);
  }

  public HashMap<String, String> predict(HashMap<String, String> feed, Iterable<String> fetch, int logid) {
    return predict(feed, fetch, false, logid);
  }

  public HashMap<String, String> predict(HashMap<String, String> feed, Iterable<String> fetch) {
    return predict(feed, fetch, false, 0);
  }
}
