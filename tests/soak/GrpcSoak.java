import io.grpc.*;
import java.io.*;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.*;

/** The grpc-java side of grpc_clients.py, which has written each request and the end of its right reply to a file. */
public class GrpcSoak {
  static final MethodDescriptor.Marshaller<byte[]> BYTES = new MethodDescriptor.Marshaller<>() {
    public InputStream stream(byte[] value) {
      return new ByteArrayInputStream(value);
    }

    public byte[] parse(InputStream stream) {
      try {
        return stream.readAllBytes();
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }
  };
  static final MethodDescriptor<byte[], byte[]> UNARY = method(MethodDescriptor.MethodType.UNARY, "ModelInfer");
  static final MethodDescriptor<byte[], byte[]> STREAM =
      method(MethodDescriptor.MethodType.BIDI_STREAMING, "ModelStreamInfer");

  static MethodDescriptor<byte[], byte[]> method(MethodDescriptor.MethodType type, String name) {
    return MethodDescriptor.newBuilder(BYTES, BYTES)
        .setType(type)
        .setFullMethodName("inference.GRPCInferenceService/" + name)
        .build();
  }

  static void require(boolean holds, String what) {
    if (!holds) throw new AssertionError(what);
  }

  static void requireEnding(byte[] reply, byte[] ending) {
    require(Arrays.equals(reply, reply.length - ending.length, reply.length, ending, 0, ending.length), "a wrong reply");
  }

  static class Exchange extends ClientCall.Listener<byte[]> {
    final BlockingQueue<Object> events = new LinkedBlockingQueue<>();
    final ClientCall<byte[], byte[]> call;

    Exchange(Channel channel, MethodDescriptor<byte[], byte[]> method, CallOptions options, byte[] request, int times) {
      call = channel.newCall(method, options);
      call.start(this, new Metadata());
      call.request(times + 1);
      for (int i = 0; i < times; i++) call.sendMessage(request);
      call.halfClose();
    }

    public void onMessage(byte[] reply) {
      events.add(reply);
    }

    public void onClose(Status status, Metadata trailers) {
      events.add(status);
    }

    void requireStatus(Status.Code code) throws InterruptedException {
      Status status = (Status) events.take();
      require(status.getCode() == code, status.toString());
    }
  }

  public static void main(String[] arguments) throws Exception {
    Map<String, byte[]> files = new HashMap<>();
    for (File file : new File(arguments[1]).listFiles()) files.put(file.getName(), Files.readAllBytes(file.toPath()));
    ManagedChannel channel = Grpc.newChannelBuilder(arguments[0], InsecureChannelCredentials.create())
        .maxInboundMessageSize(1 << 28)
        .keepAliveTime(10, TimeUnit.SECONDS) // the least that it allows
        .keepAliveWithoutCalls(true)
        .disableRetry()
        .build();
    long end = System.nanoTime() + Long.parseLong(arguments[2]) * 1_000_000_000L;
    int rounds = 0;
    do {
      Exchange large = new Exchange(channel, UNARY, CallOptions.DEFAULT, files.get("large"), 1);
      requireEnding((byte[]) large.events.take(), files.get("large.ending"));
      large.requireStatus(Status.Code.OK);

      Exchange stream = new Exchange(channel, STREAM, CallOptions.DEFAULT, files.get("small"), 100);
      for (int i = 0; i < 100; i++) requireEnding((byte[]) stream.events.take(), files.get("small.ending"));
      stream.requireStatus(Status.Code.OK);

      CallOptions soon = CallOptions.DEFAULT.withDeadlineAfter(30, TimeUnit.MILLISECONDS);
      new Exchange(channel, UNARY, soon, files.get("endless"), 1).requireStatus(Status.Code.DEADLINE_EXCEEDED);

      for (String name : List.of("endless", "large")) {
        Exchange cancelled = new Exchange(channel, UNARY, CallOptions.DEFAULT, files.get(name), 1);
        Thread.sleep(5);
        cancelled.call.cancel("on purpose", null);
      }
      rounds++;
    } while (System.nanoTime() < end);
    Thread.sleep(11_000); // long enough for a keepalive ping
    require(channel.getState(false) == ConnectivityState.READY, "the connection did not outlast a ping");
    channel.shutdownNow();
    System.out.println(rounds + " rounds");
  }
}
