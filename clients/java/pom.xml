<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>
  <groupId>io.hotserve</groupId>
  <artifactId>hotserve-client</artifactId>
  <version>0.1.0</version>
  <name>hotserve Java SDK</name>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <maven.compiler.release>8</maven.compiler.release>
    <!-- The tests need servers: see the profile at the end. -->
    <maven.test.skip>true</maven.test.skip>
    <grpc.version>1.86.0</grpc.version>
    <protobuf.version>4.37.1</protobuf.version>
    <!-- The version that users of Paddle Serving's SDK have. -->
    <nd4j.version>1.0.0-beta7</nd4j.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>com.google.protobuf</groupId>
      <artifactId>protobuf-java</artifactId>
      <version>${protobuf.version}</version>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-netty-shaded</artifactId>
      <version>${grpc.version}</version>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-protobuf-lite</artifactId>
      <version>${grpc.version}</version>
      <exclusions>
        <!-- protobuf-java has the same classes. -->
        <exclusion><groupId>com.google.protobuf</groupId><artifactId>protobuf-javalite</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.httpcomponents.client5</groupId>
      <artifactId>httpclient5</artifactId>
      <version>5.6.6</version>
    </dependency>
    <dependency>
      <!-- Keeps the self-contained jar's private copy of SLF4J from warning that it has no binding. -->
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-nop</artifactId>
      <version>1.7.36</version>
      <scope>runtime</scope>
      <optional>true</optional>
    </dependency>
    <dependency>
      <groupId>com.google.code.gson</groupId>
      <artifactId>gson</artifactId>
      <version>2.13.2</version>
    </dependency>
    <dependency>
      <!-- In the signature of Client.process_json_data. It cannot carry NaN, so the wire uses Gson. -->
      <groupId>org.json</groupId>
      <artifactId>json</artifactId>
      <version>20260814</version>
    </dependency>
    <dependency>
      <groupId>org.nd4j</groupId>
      <artifactId>nd4j-api</artifactId>
      <version>${nd4j.version}</version>
      <scope>provided</scope>
      <optional>true</optional>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <groupId>io.github.ascopes</groupId>
        <artifactId>protobuf-maven-plugin</artifactId>
        <!-- Later major versions need Maven 3.9. -->
        <version>3.10.2</version>
        <configuration>
          <protocVersion>${protobuf.version}</protocVersion>
          <sourceDirectories><sourceDirectory>${project.basedir}/../../proto</sourceDirectory></sourceDirectories>
          <excludes><exclude>torchserve/**</exclude></excludes>
          <ignoreProjectDependencies>true</ignoreProjectDependencies>
        </configuration>
        <executions><execution><goals><goal>generate</goal></goals></execution></executions>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.14.1</version>
        <configuration><proc>none</proc></configuration>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.5.4</version>
        <configuration><argLine>-Xmx1g -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms512m</argLine></configuration>
      </plugin>
      <plugin>
        <artifactId>maven-shade-plugin</artifactId>
        <version>3.6.2</version>
        <executions>
          <execution>
            <goals><goal>shade</goal></goals>
            <configuration>
              <shadedArtifactAttached>true</shadedArtifactAttached>
              <shadedClassifierName>all</shadedClassifierName>
              <createDependencyReducedPom>false</createDependencyReducedPom>
              <!-- Maven cannot settle version conflicts for a systemPath jar, so common libraries are renamed.
                   protobuf and org.json are part of the API, and gRPC finds native code by its package name. -->
              <relocations>
                <relocation><pattern>com.google.common</pattern><shadedPattern>io.hotserve.shaded.guava</shadedPattern></relocation>
                <relocation><pattern>com.google.thirdparty</pattern><shadedPattern>io.hotserve.shaded.thirdparty</shadedPattern></relocation>
                <relocation><pattern>com.google.gson</pattern><shadedPattern>io.hotserve.shaded.gson</shadedPattern></relocation>
                <relocation><pattern>org.apache.hc</pattern><shadedPattern>io.hotserve.shaded.hc</shadedPattern></relocation>
                <relocation><pattern>org.slf4j</pattern><shadedPattern>io.hotserve.shaded.slf4j</shadedPattern></relocation>
              </relocations>
              <filters>
                <filter>
                  <artifact>*:*</artifact>
                  <excludes>
                    <exclude>**/module-info.class</exclude>
                    <exclude>META-INF/MANIFEST.MF</exclude>
                    <exclude>META-INF/DEPENDENCIES</exclude>
                  </excludes>
                </filter>
              </filters>
              <transformers>
                <!-- gRPC's jars list their name resolvers and balancers in files of the same name. -->
                <transformer implementation="org.apache.maven.plugins.shade.resource.ServicesResourceTransformer"/>
                <transformer implementation="org.apache.maven.plugins.shade.resource.ApacheNoticeResourceTransformer"/>
              </transformers>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <!-- tests/clients/test_java.py starts the servers and sets this property. Building the jars alone does not
           download the native libraries. -->
      <id>tests</id>
      <activation><property><name>hotserve.vectors</name></property></activation>
      <properties><maven.test.skip>false</maven.test.skip></properties>
      <dependencies>
        <dependency>
          <groupId>org.junit.jupiter</groupId>
          <artifactId>junit-jupiter</artifactId>
          <version>5.14.1</version>
          <scope>test</scope>
        </dependency>
        <dependency>
          <groupId>org.nd4j</groupId>
          <artifactId>nd4j-native</artifactId>
          <version>${nd4j.version}</version>
          <scope>test</scope>
        </dependency>
        <dependency>
          <groupId>org.nd4j</groupId>
          <artifactId>nd4j-native</artifactId>
          <version>${nd4j.version}</version>
          <classifier>${javacpp.platform}</classifier>
          <scope>test</scope>
        </dependency>
        <dependency>
          <groupId>org.datavec</groupId>
          <artifactId>datavec-data-image</artifactId>
          <version>${nd4j.version}</version>
          <scope>test</scope>
          <exclusions>
            <exclusion><groupId>org.bytedeco</groupId><artifactId>ffmpeg-platform</artifactId></exclusion>
            <exclusion><groupId>org.bytedeco</groupId><artifactId>hdf5-platform</artifactId></exclusion>
          </exclusions>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
