package io.hotserve.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import baidu.paddle_serving.predictor.general_model.Request;
import baidu.paddle_serving.predictor.general_model.Response;
import io.hotserve.client.ServingException.Code;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.URI;
import java.security.GeneralSecurityException;
import java.util.zip.GZIPOutputStream;
import javax.net.ssl.SSLContext;
import org.apache.hc.client5.http.classic.methods.HttpPost;
import org.apache.hc.client5.http.config.ConnectionConfig;
import org.apache.hc.client5.http.config.RequestConfig;
import org.apache.hc.client5.http.impl.classic.CloseableHttpClient;
import org.apache.hc.client5.http.impl.classic.HttpClients;
import org.apache.hc.client5.http.impl.io.PoolingHttpClientConnectionManager;
import org.apache.hc.client5.http.impl.io.PoolingHttpClientConnectionManagerBuilder;
import org.apache.hc.client5.http.ssl.DefaultClientTlsStrategy;
import org.apache.hc.core5.http.ClassicHttpResponse;
import org.apache.hc.core5.http.ContentType;
import org.apache.hc.core5.http.Header;
import org.apache.hc.core5.http.HttpEntity;
import org.apache.hc.core5.http.io.entity.ByteArrayEntity;
import org.apache.hc.core5.http.io.entity.EntityTemplate;
import org.apache.hc.core5.http.io.entity.EntityUtils;
import org.apache.hc.core5.io.CloseMode;
import org.apache.hc.core5.util.TimeValue;
import org.apache.hc.core5.util.Timeout;

/** Protobuf or JSON over pooled HTTP/1.1 connections. */
final class HttpEndpoint extends Endpoint {
  private static final ContentType PROTO = ContentType.create("application/proto");

  private final URI uri;
  private final boolean json;
  private final boolean compress;
  private final String acceptedEncoding;
  private final String authorization;
  private final PoolingHttpClientConnectionManager pool;
  private final CloseableHttpClient http;

  HttpEndpoint(URI address, ClientBuilder settings) {
    uri = URI.create(address + settings.httpPath);
    json = settings.transport == Transport.HTTP_JSON;
    compress = settings.compressRequests;
    acceptedEncoding = settings.compressResponses ? "gzip" : "identity";
    authorization = settings.authorization;
    // The call's deadline replaces the library's own timeouts, and ModelClient its retries.
    ConnectionConfig connections = ConnectionConfig.custom()
        .setConnectTimeout(Timeout.ofMilliseconds(CONNECT_MILLIS))
        .setSocketTimeout(Timeout.DISABLED)
        .setValidateAfterInactivity(TimeValue.ofSeconds(2))
        .build();
    PoolingHttpClientConnectionManagerBuilder pooling = PoolingHttpClientConnectionManagerBuilder.create()
        .setDefaultConnectionConfig(connections)
        .setMaxConnTotal(settings.concurrency)
        .setMaxConnPerRoute(settings.concurrency);
    if (settings.hasCertificates()) {
      pooling.setTlsSocketStrategy(new DefaultClientTlsStrategy(tls(settings)));
    }
    pool = pooling.build();
    http = HttpClients.custom()
        .setConnectionManager(pool)
        .setDefaultRequestConfig(RequestConfig.custom().setConnectionRequestTimeout(Timeout.DISABLED).build())
        .disableAutomaticRetries()
        .disableRedirectHandling()
        .disableCookieManagement()
        .disableAuthCaching()
        .disableConnectionState()
        .build();
  }

  @Override
  Result send(Request request, Call call) {
    HttpPost post = new HttpPost(uri);
    post.setHeader("Accept-Encoding", acceptedEncoding);
    if (authorization != null) {
      post.setHeader("Authorization", authorization);
    }
    call.onFailure(post::cancel);
    try {
      post.setEntity(body(request));
      return http.execute(post, this::read);
    } catch (IOException error) {
      if (!post.isCancelled()) {
        // If the server has restarted, the idle connections are dead too, and each would use up a retry.
        pool.closeIdle(TimeValue.ZERO_MILLISECONDS);
      }
      Code code = Thread.currentThread().isInterrupted() ? Code.CANCELLED : Code.UNAVAILABLE;
      throw new ServingException(code, uri.getAuthority() + ": " + error, error);
    }
  }

  @Override
  void close() {
    http.close(CloseMode.IMMEDIATE);
  }

  private HttpEntity body(Request request) throws IOException {
    // Both go straight to the socket, so a large tensor is not copied into a body first.
    JsonBody text = json ? new JsonBody(request) : null;
    HttpEntity plain = json
        ? new EntityTemplate(text.length(), ContentType.APPLICATION_JSON, null, text::writeTo)
        : new EntityTemplate(request.getSerializedSize(), PROTO, null, request::writeTo);
    if (!compress || plain.getContentLength() <= COMPRESS_ABOVE) {
      return plain;
    }
    ByteArrayOutputStream packed = new ByteArrayOutputStream();
    try (OutputStream gzip = new GZIPOutputStream(packed)) {
      plain.writeTo(gzip);
    }
    return new ByteArrayEntity(packed.toByteArray(), json ? ContentType.APPLICATION_JSON : PROTO, "gzip");
  }

  private Result read(ClassicHttpResponse reply) throws IOException {
    HttpEntity entity = reply.getEntity();
    byte[] body = entity == null ? new byte[0] : EntityUtils.toByteArray(entity, Integer.MAX_VALUE);
    if (reply.getCode() != 200) {
      String reason = new String(body, UTF_8).trim();
      throw new ServingException(code(reply.getCode()), reason.isEmpty() ? "HTTP " + reply.getCode() : reason, null);
    }
    Header header = reply.getFirstHeader(VERSION_HEADER);
    String version = header == null ? null : header.getValue();
    try {
      String text = json ? new String(body, UTF_8) : null;
      return new Result(json ? Json.parse(text) : Response.parseFrom(body), version, text);
    } catch (IOException | IllegalStateException | IllegalArgumentException error) {
      throw new ServingException(Code.INTERNAL, uri.getAuthority() + " sent a malformed reply: " + error, error);
    }
  }

  private static Code code(int status) {
    switch (status) {
      case 400:
        return Code.INVALID_ARGUMENT;
      case 401:
        return Code.UNAUTHENTICATED;
      case 403:
        return Code.PERMISSION_DENIED;
      case 404:
      case 405:
        return Code.UNIMPLEMENTED;
      case 413:
        return Code.RESOURCE_EXHAUSTED;
      case 429: // from a proxy, as is 502
      case 502:
      case 503:
        return Code.UNAVAILABLE;
      case 504:
        return Code.DEADLINE_EXCEEDED;
      default:
        return Code.INTERNAL;
    }
  }

  private static SSLContext tls(ClientBuilder settings) {
    try {
      SSLContext context = SSLContext.getInstance("TLS");
      context.init(settings.identity, settings.trust, null);
      return context;
    } catch (GeneralSecurityException error) {
      throw new IllegalStateException("this JVM has no TLS", error);
    }
  }
}
