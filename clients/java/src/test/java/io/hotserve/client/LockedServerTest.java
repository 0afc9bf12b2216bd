package io.hotserve.client;

import static io.hotserve.client.CallsTest.assertFails;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.hotserve.client.ServingException.Code;
import java.io.IOException;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.Collections;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Against a real server with mutual TLS and tokens. */
class LockedServerTest {
  private static final char[] PASSWORD = Servers.setting("locked", "password").toCharArray();
  private static final String TOKEN = Servers.setting("locked", "token");

  @ParameterizedTest
  @EnumSource
  void aCallNeedsBothACertificateAndAToken(Transport transport) throws Exception {
    assertFails(Code.UNAVAILABLE, () -> call(builder(transport).token(TOKEN)));
    ClientBuilder certified = builder(transport).identity(file("keystore"), PASSWORD);
    assertFails(Code.UNAUTHENTICATED, () -> call(certified));
    assertArrayEquals(new float[] {-1, -2}, call(certified.token(TOKEN)).output("minus").toFloatArray());
  }

  @Test
  void aWrongPasswordIsToldAtOnce() {
    assertThrows(IOException.class, () -> builder(Transport.HTTP).identity(file("keystore"), new char[] {'x'}));
  }

  private static Path file(String name) {
    return Paths.get(Servers.setting("locked", name));
  }

  private static ClientBuilder builder(Transport transport) {
    try {
      return ModelClient.builder(Servers.endpoint("locked")).transport(transport).retries(0).trust(file("ca"));
    } catch (IOException error) {
      throw new AssertionError(error);
    }
  }

  private static Result call(ClientBuilder builder) {
    try (ModelClient client = builder.build()) {
      return client.predict(Collections.singletonMap("x", Tensor.of(new float[] {1, 2}, 2)));
    }
  }
}
