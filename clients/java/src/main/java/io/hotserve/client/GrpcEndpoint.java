package io.hotserve.client;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import baidu.paddle_serving.predictor.general_model.Request;
import baidu.paddle_serving.predictor.general_model.Response;
import io.grpc.ChannelCredentials;
import io.grpc.ClientCall;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.TlsChannelCredentials;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.netty.shaded.io.netty.channel.ChannelOption;
import io.grpc.protobuf.lite.ProtoLiteUtils;
import io.hotserve.client.ServingException.Code;
import java.net.URI;
import java.util.concurrent.CountDownLatch;

/** One gRPC channel. */
final class GrpcEndpoint extends Endpoint {
  static final MethodDescriptor<Request, Response> INFERENCE = MethodDescriptor
      .newBuilder(
          ProtoLiteUtils.marshaller(Request.getDefaultInstance()),
          ProtoLiteUtils.marshaller(Response.getDefaultInstance()))
      .setType(MethodDescriptor.MethodType.UNARY)
      .setFullMethodName(Request.getDescriptor().getFile().getServices().get(0).getFullName() + "/inference")
      .build();
  static final Metadata.Key<String> VERSION = Metadata.Key.of(VERSION_HEADER, Metadata.ASCII_STRING_MARSHALLER);
  static final Metadata.Key<String> AUTHORIZATION =
      Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);

  private final ManagedChannel channel;
  private final boolean compress;
  private final String authorization;

  GrpcEndpoint(URI address, ClientBuilder settings) {
    compress = settings.compressRequests;
    authorization = settings.authorization;
    channel = NettyChannelBuilder.forTarget("dns:///" + address.getAuthority(), credentials(address, settings))
        .maxInboundMessageSize(Integer.MAX_VALUE)
        .withOption(ChannelOption.CONNECT_TIMEOUT_MILLIS, CONNECT_MILLIS)
        .disableRetry()
        // The listener never blocks, so it can spare a change of thread.
        .directExecutor()
        .build();
  }

  @Override
  Result send(Request request, Call call) {
    io.grpc.CallOptions options = io.grpc.CallOptions.DEFAULT.withDeadlineAfter(call.nanosLeft(), NANOSECONDS);
    if (compress && request.getSerializedSize() > COMPRESS_ABOVE) {
      options = options.withCompression("gzip");
    }
    Metadata headers = new Metadata();
    if (authorization != null) {
      headers.put(AUTHORIZATION, authorization);
    }
    ClientCall<Request, Response> rpc = channel.newCall(INFERENCE, options);
    Reply reply = new Reply();
    rpc.start(reply, headers);
    rpc.request(1);
    rpc.sendMessage(request);
    rpc.halfClose();
    // Only now: a ClientCall takes one thread at a time.
    call.onFailure(() -> rpc.cancel("the call has ended", null));
    try {
      reply.closed.await();
    } catch (InterruptedException error) {
      throw Call.interrupted(error);
    }
    if (!reply.status.isOk()) {
      throw failure(reply.status);
    }
    if (reply.message == null) {
      throw new ServingException(Code.INTERNAL, channel.authority() + " sent no reply", null);
    }
    return new Result(reply.message, reply.version, null);
  }

  @Override
  void close() {
    channel.shutdownNow();
  }

  private ServingException failure(Status status) {
    Code code = Code.INTERNAL;
    for (Code known : Code.values()) {
      code = known.name().equals(status.getCode().name()) ? known : code;
    }
    if (code == Code.UNAVAILABLE) {
      // Otherwise the channel may refuse calls for two minutes after its server has returned.
      channel.resetConnectBackoff();
    }
    Throwable cause = status.getCause();
    String reason = status.getDescription() == null ? status.getCode().name() : status.getDescription();
    return new ServingException(code, cause == null ? reason : channel.authority() + ": " + cause, cause);
  }

  private static ChannelCredentials credentials(URI address, ClientBuilder settings) {
    if (address.getScheme().equals("http")) {
      return InsecureChannelCredentials.create();
    }
    TlsChannelCredentials.Builder tls = TlsChannelCredentials.newBuilder();
    if (settings.trust != null) {
      tls.trustManager(settings.trust);
    }
    if (settings.identity != null) {
      tls.keyManager(settings.identity);
    }
    return tls.build();
  }

  private static final class Reply extends ClientCall.Listener<Response> {
    final CountDownLatch closed = new CountDownLatch(1);
    Response message;
    Status status;
    String version;

    @Override
    public void onMessage(Response message) {
      this.message = message;
    }

    @Override
    public void onClose(Status status, Metadata trailers) {
      this.status = status;
      version = trailers.get(VERSION);
      closed.countDown();
    }
  }
}
