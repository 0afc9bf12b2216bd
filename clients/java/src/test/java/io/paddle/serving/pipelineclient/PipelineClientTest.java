package io.paddle.serving.pipelineclient;

import static java.util.Collections.emptyList;
import static java.util.Collections.singletonMap;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.hotserve.client.Servers;
import java.util.HashMap;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class PipelineClientTest {
  private final PipelineClient client = new PipelineClient();

  private static HashMap<String, String> feed(String key, String value) {
    return new HashMap<>(singletonMap(key, value));
  }

  @BeforeEach
  void connect() {
    assertTrue(client.connect(Servers.endpoint("shop")));
  }

  @Test
  void callsThatOverlapEachGetTheirOwnAnswer() {
    PipelineFuture two = client.asyn_predict(feed("x", "2"), emptyList());
    assertEquals("113.0", client.predict(feed("x", "1"), emptyList()).get("left"));
    assertEquals("226.0", two.get().get("right"));
  }

  @Test
  void theOpsSeeTheLogIdAndTheProfileKey() {
    HashMap<String, String> reply = client.predict(feed("do", "echo"), emptyList(), true, 42);
    assertEquals("{'do': 'echo', 'pipeline.profile': '1'}", reply.get("echo"));
    assertTrue(reply.get("ids").startsWith("42 "));
  }

  @Test
  void failuresDoNotThrow() {
    assertNull(client.predict(feed("do", "refuse"), emptyList()));
    assertFalse(client.connect("no such://target"));
  }
}
