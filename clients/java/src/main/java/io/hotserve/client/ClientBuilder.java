package io.hotserve.client;

import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import javax.net.ssl.KeyManager;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.TrustManager;
import javax.net.ssl.TrustManagerFactory;

/** The settings of a {@link ModelClient}. */
public final class ClientBuilder {
  private static final String LOOPBACK = "(localhost|127(\\.\\d+){3}|\\[::1])(:\\d+)?";

  private final List<String> endpoints;
  Transport transport = Transport.HTTP;
  Duration timeout = Duration.ofSeconds(200);
  int retries = 3;
  int concurrency = 64;
  boolean compressRequests;
  boolean compressResponses;
  String httpPath = "/GeneralModelService/inference";
  String authorization;
  TrustManager[] trust;
  KeyManager[] identity;

  ClientBuilder(List<String> endpoints) {
    require(!endpoints.isEmpty(), "a client needs an endpoint");
    this.endpoints = new ArrayList<>(endpoints);
  }

  public ClientBuilder transport(Transport transport) {
    this.transport = Objects.requireNonNull(transport);
    return this;
  }

  /** The limit for a call that sets none, with its retries. */
  public ClientBuilder timeout(Duration timeout) {
    require(!timeout.isNegative() && !timeout.isZero(), "the timeout must be positive");
    this.timeout = timeout;
    return this;
  }

  /** How many more times to send a call that finds a server unavailable. */
  public ClientBuilder retries(int retries) {
    require(retries >= 0, "retries cannot be negative");
    this.retries = retries;
    return this;
  }

  /** The most asynchronous calls under way, and HTTP connections to one endpoint. Further calls wait. */
  public ClientBuilder concurrency(int concurrency) {
    require(concurrency > 0, "concurrency must be positive");
    this.concurrency = concurrency;
    return this;
  }

  /** Gzips requests of more than 1 KiB. */
  public ClientBuilder compressRequests(boolean compress) {
    compressRequests = compress;
    return this;
  }

  /** Lets the server gzip HTTP replies. gRPC always may. */
  public ClientBuilder compressResponses(boolean compress) {
    compressResponses = compress;
    return this;
  }

  /** For a proxy that serves the model under another path. */
  public ClientBuilder httpPath(String path) {
    require(path.startsWith("/"), "the path must start with a slash");
    httpPath = path;
    return this;
  }

  /** Sent with every call, as a bearer token. Beyond this machine it needs TLS, or an explicit http://. */
  public ClientBuilder token(String token) {
    require(token.matches("[!-~]+"), "a token must be printable ASCII, without spaces or line ends");
    authorization = "Bearer " + token;
    return this;
  }

  /** Trusts the certificates in a PEM file instead of the JVM's, and makes TLS the default for endpoints. */
  public ClientBuilder trust(Path certificates) throws IOException {
    try (InputStream in = Files.newInputStream(certificates)) {
      KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
      store.load(null, null);
      for (Certificate certificate : CertificateFactory.getInstance("X.509").generateCertificates(in)) {
        store.setCertificateEntry("certificate " + store.size(), certificate);
      }
      require(store.size() > 0, certificates + " holds no certificate");
      TrustManagerFactory factory = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
      factory.init(store);
      trust = factory.getTrustManagers();
      return this;
    } catch (GeneralSecurityException error) {
      throw new IOException("cannot read the certificates in " + certificates, error);
    }
  }

  /** Shows the certificate in a PKCS12 file to servers that ask for one, and makes TLS the default. */
  public ClientBuilder identity(Path keystore, char[] password) throws IOException {
    try (InputStream in = Files.newInputStream(keystore)) {
      KeyStore store = KeyStore.getInstance("PKCS12");
      store.load(in, password);
      boolean hasKey = false;
      for (String alias : Collections.list(store.aliases())) {
        hasKey |= store.isKeyEntry(alias);
      }
      require(hasKey, keystore + " holds no key");
      KeyManagerFactory factory = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
      factory.init(store, password);
      identity = factory.getKeyManagers();
      return this;
    } catch (GeneralSecurityException error) {
      throw new IOException("cannot read the key in " + keystore, error);
    }
  }

  boolean hasCertificates() {
    return trust != null || identity != null;
  }

  /** Connections open on the first call. */
  public ModelClient build() {
    // Check them all first, so that a bad one leaves nothing open.
    List<URI> addresses = new ArrayList<>();
    endpoints.forEach(endpoint -> addresses.add(address(endpoint)));
    List<Endpoint> opened = new ArrayList<>();
    for (URI address : addresses) {
      opened.add(transport == Transport.GRPC ? new GrpcEndpoint(address, this) : new HttpEndpoint(address, this));
    }
    return new ModelClient(opened, this);
  }

  private URI address(String endpoint) {
    // Not quoted, since it would hold a password.
    require(!endpoint.contains("@"), "an endpoint cannot hold a user or a password");
    boolean hasScheme = endpoint.contains("://");
    URI uri = URI.create(hasScheme ? endpoint : (hasCertificates() ? "https://" : "http://") + endpoint);
    // URI finds no host in a name with an underscore, as containers often have, but it keeps the authority.
    boolean bare = uri.getAuthority() != null && uri.getPath().matches("/?") && uri.getQuery() == null;
    require(bare && uri.getScheme().matches("https?"), "an endpoint is [http[s]://]host:port, not " + endpoint);
    boolean tls = uri.getScheme().equals("https");
    require(
        tls || !hasCertificates(), "certificates are given, but " + endpoint + " would not use TLS; write https://");
    require(
        authorization == null || tls || hasScheme || uri.getAuthority().matches(LOOPBACK),
        "the token would go to " + endpoint + " in the clear; write https://, or http:// to allow that");
    boolean hasPort = uri.getAuthority().matches(".*:\\d+");
    String port = hasPort ? "" : !hasScheme ? ":9393" : tls ? ":443" : ":80";
    return URI.create(uri.getScheme() + "://" + uri.getAuthority() + port);
  }

  private static void require(boolean condition, String message) {
    if (!condition) {
      throw new IllegalArgumentException(message);
    }
  }
}
