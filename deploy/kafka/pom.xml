<!-- Names the jars of Apache Kafka, so that Maven can fetch them. Nothing is built. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>stream-outliers</groupId>
  <artifactId>local-kafka</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.4.0</version>
    </dependency>
    <dependency>
      <!-- Kafka's jars bring no logging backend. -->
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
