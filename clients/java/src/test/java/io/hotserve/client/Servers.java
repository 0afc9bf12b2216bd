package io.hotserve.client;

import org.json.JSONObject;

/** The real servers that tests/clients/test_java.py has started, by model. */
public final class Servers {
  private Servers() {}

  public static String port(String model) {
    return describe(model).get("port").toString();
  }

  public static String endpoint(String model) {
    return "127.0.0.1:" + port(model);
  }

  public static String config(String model) {
    return describe(model).getString("client_config");
  }

  public static String version(String model) {
    return describe(model).getString("version");
  }

  public static String setting(String model, String name) {
    return describe(model).getString(name);
  }

  private static JSONObject describe(String model) {
    return new JSONObject(Vector.read("hotserve.servers")).getJSONObject(model);
  }
}
